"""The words that the heads' training pictures carry."""


def listed(text):
    """Splits a text at each bar and each line's end."""
    return [item for line in text.strip().splitlines() for item in line.strip().split("|")]


AGENCIES = listed("shutterstock|gettyimages|iStock|alamy|dreamstime|123RF|depositphotos|Adobe Stock|fotolia")
STARTS = listed("photo|stock|pix|image|snap|my|pro")
ENDINGS = listed("stock|photos|pix|images|shop|media|foto|studio")
MARKS = listed("""
    {name}|{name}|{name}|{name}|{name}|{name}|{name}|{name}|© {name}|© {name}|{name}®|{name}.com|{name}.com
    www.{name}.com|www.{name}.net|@{name}|© {person}|{name} images|{person} Photography|Photo by {person}
    Copyright © {name}.com|© 2019 {person}|{name} stock photo|{name}.com · {number}|Image ID: {number}
    Credit: {person}|SAMPLE|PREVIEW|PROOF|COPYRIGHT|watermark|Do not copy|All rights reserved|图片素材网
    视觉图库 {name}.cn|版权所有|微博 @{name}|فروشگاه آنلاین|Фотобанк {name}
""")
NOTICES = listed("""
    No image|No image available|No image available|Image not available|No photo|No photo available|No picture
    Image not found|Photo coming soon|Image coming soon|Sorry, no image|Picture unavailable|No preview available
    Missing image|This image has been removed|This photo is no longer available|Image deleted by its owner
    Placeholder|Awaiting image|404 Not found|The image you requested does not exist|Hotlinking not allowed|No cover
    No thumbnail|Content unavailable|Your image here|Image failed to load|Product image unavailable|Image expired
    Not available|Removed for copyright reasons|暂无图片|图片已删除|图片不存在|图片加载失败|此图片无法显示|暂无照片
    画像なし|이미지 없음|Нет фото|Нет изображения|Kein Bild vorhanden|Bild nicht verfügbar|Image non disponible
    Pas de photo|Imagen no disponible|Sin imagen|Sem imagem|Foto non disponibile|Brak zdjęcia|Geen afbeelding
    لا توجد صورة
""")
TITLES = listed("""
    Summer sale now on|The last winter|Annual report 2018|How to bake bread|Thank you|Open data for everyone
    A history of the sea|Happy birthday|Join our team|No parking|Welcome to the course|Ten tips for better sleep
    Free shipping|The night garden|Project roadmap|What we learned|Questions and answers|Sign in to your account
    Breaking news|Chapter one|Keep calm and carry on|Photo contest|User research|Made with love|Murder at the lake
    Step 2: choose a plan|Save the date|City council meeting|Do not disturb|A dog runs on the beach
    Fresh coffee daily|Image processing basics|No pain no gain|Available now|Privacy policy|新年快乐|今日特价
    产品使用说明|欢迎光临|春天的花园|Guten Morgen|Soldes d'été|Ofertas de hoy|Новости дня
""")
